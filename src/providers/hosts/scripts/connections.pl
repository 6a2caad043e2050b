# Prints who is connected to the balancer whose ID is given, and changes nothing:
#
#   PROTOCOL CLIENT:PORT ADDRESS:PORT BACKEND:PORT
#
# The backend is - while the client waits for one.
use strict;
use warnings;
use lib '/var/lib/mooring/current';
use Host;

my ($id) = @ARGV;
my @addresses = map { /^(\S+) \Q$id\E / ? $1 : () } split /\n/, slurp(release() . '/namespaces');
my $sessions = slurp("$PROXIES/$id.sessions") . (ask($id, 'show sess', 10) // '');
my %backends;
$backends{"$1 $2"} = $3 while $sessions =~ /src=(\S+) fe=\S+ be=tcp-(\d+)\S* srv=([\da-f.:]+)/g;
for my $address (@addresses) {
    my ($family, $filter) = $address =~ /:/ ? ('ipv6', "[$address]") : ('ipv4', $address);
    for (`ss --no-header --tcp --numeric state established src '$filter'`) {
        my ($local, $client) = map {tr/[]//dr} (split)[2, 3];
        my ($port) = $local =~ /(\d+)$/;
        print "TCP $client $local ", $backends{"$client $port"} // '-', "\n";
    }
    for (`conntrack -L -f $family -p udp --orig-dst $address 2>/dev/null`) {
        my @ends = /src=(\S+) dst=(\S+) sport=(\d+) dport=(\d+)/g;
        print "UDP $ends[0]:$ends[2] $ends[1]:$ends[3] $ends[4]:$ends[6]\n" if @ends == 8 && $ends[4] ne $address;
    }
}
